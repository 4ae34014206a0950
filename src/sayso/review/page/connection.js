// Keeps `view` up to date with the server, and sends it what the person does.

import { toJson } from "../shared/json.js";

const BUSY_POLL_MS = 300;
const IDLE_POLL_MS = 1000;
const STOPPED = "sayso has stopped, so nothing new can be saved. Your earlier answers are safe. Run the same command again, and use the page that it opens.";
const NO_KEY = "This address is incomplete, or belongs to an earlier run. Open the whole address that sayso printed in the terminal.";

const address = () => new URLSearchParams(location.hash.slice(1));

export class Connection {
  view = null;
  /** Why the server cannot be reached, and why the last action failed. */
  outage = "";
  problem = "";
  isActing = false;

  #onChange;
  #turn = 0;
  #timer;

  constructor(onChange) {
    this.#onChange = onChange;
    addEventListener("hashchange", () => {
      this.problem = "";
      this.#look();
    });
    this.#look();
  }

  get #screen() {
    return address().get("step") ?? "ask";
  }

  linkTo(screen) {
    return `#${new URLSearchParams({ key: address().get("key") ?? "", step: screen })}`;
  }

  /** Gives whether it worked. `showElsewhere` may take a refusal, and show it in its own place. */
  async act(action, body = {}, showElsewhere = () => false) {
    if (this.isActing) return false; // A key that is pressed too soon must not answer a row that has not been seen.
    this.isActing = true;
    this.#turn += 1;
    let hasWorked = false;
    try {
      const response = await this.#fetch(`${this.view.screen}/${action}`, toJson(body));
      this.view = await response.json();
      [this.problem, hasWorked] = ["", true];
    } catch (error) {
      this.problem = this.outage || showElsewhere(error) ? "" : error.message;
    }
    this.isActing = false;
    this.#onChange();
    this.#lookLater();
    return hasWorked;
  }

  async download(name) {
    try {
      const url = URL.createObjectURL(await (await this.#fetch("output")).blob());
      Object.assign(document.createElement("a"), { href: url, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(url), 60_000);
    } catch (error) {
      this.problem = this.outage ? "" : error.message;
      this.#onChange();
    }
  }

  async #look() {
    if (this.isActing) return;
    const turn = ++this.#turn;
    const row = this.view?.screen === this.#screen ? (this.view.card?.key ?? "") : "";
    try {
      const view = await (await this.#fetch(`${this.#screen}?row=${row}`)).json();
      if (turn !== this.#turn) return; // It is older than what the person has done since.
      this.view = view;
    } catch (error) {
      this.outage ||= error.message;
    }
    this.#onChange();
    this.#lookLater();
  }

  #lookLater() {
    const { view } = this;
    const isWaiting = view && (view.job || view.card?.is_waiting || view.screen === "ask");
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#look(), isWaiting ? BUSY_POLL_MS : IDLE_POLL_MS);
  }

  async #fetch(path, body) {
    const headers = { Authorization: `Bearer ${address().get("key")}`, "Content-Type": "application/json" };
    const response = await fetch(`api/${path}`, { method: body ? "POST" : "GET", headers, body }).catch(() => null);
    this.outage = !response ? STOPPED : response.status === 401 ? NO_KEY : "";
    if (response?.ok) return response;
    const refusal = await response?.json().catch(() => null);
    throw Object.assign(new Error("sayso failed. The terminal has the details. Try again."), refusal);
  }
}
