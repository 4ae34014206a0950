// The one place that names lit-html's folder, whose files are its npm package's, unchanged.
// Its templates put every value in as text, so nothing that a user writes is read as HTML.

export { html, nothing, render } from "./lit-html-3.3.3/lit-html.js";
export { live } from "./lit-html-3.3.3/directives/live.js";
export { repeat } from "./lit-html-3.3.3/directives/repeat.js";
