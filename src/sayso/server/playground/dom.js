// Text reaches the page only through textContent and value, so that nothing a user writes is read as HTML.

export const byId = (id) => document.getElementById(id);

/** A copy of a <template>, with the text of its parts given by class name. */
export function fromTemplate(id, texts = {}) {
  const element = byId(id).content.firstElementChild.cloneNode(true);
  for (const [name, text] of Object.entries(texts)) element.querySelector(`.${name}`).textContent = text;
  return element;
}
