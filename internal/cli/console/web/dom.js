/** @typedef {Node | string | false | undefined} Child */

/**
 * Creates an element. A string among the children becomes a text node, never markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string>} attributes A string is the class.
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    element.setAttribute(name, value);
  }
  return setChildren(element, ...children);
}

/**
 * Replaces the children of an element.
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

/** @param {string} id */
export const getElement = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Reports whether the style sheets use their layout for phones. */
export const isNarrow = () => matchMedia("(width < 900px)").matches;

/** @type {HTMLElement | undefined} */
let lastClicked;

/**
 * @param {string} className
 * @param {() => unknown} onClick
 * @param {...Child} children
 */
export function createButton(className, onClick, ...children) {
  const element = h("button", { type: "button", class: className }, ...children);
  element.addEventListener("click", (event) => {
    // The second half of a double click may land on a button that has only just appeared, such as Approve.
    if (event.detail <= 1 || element === lastClicked) onClick();
    if (event.detail <= 1) lastClicked = element;
  });
  return element;
}

/**
 * Returns a function that renders a changing list. Unchanged items keep their elements, and
 * the focus stays on an item that changed.
 * @template Item
 * @param {HTMLElement} parent
 * @param {(item: Item) => string} getKey
 * @param {(item: Item) => HTMLElement} render
 * @returns {(items: Item[]) => void}
 */
export function createKeyedList(parent, getKey, render) {
  /** @type {Map<string, {content: string, element: HTMLElement}>} */
  let rendered = new Map();
  return (items) => {
    const before = rendered;
    const focused = [...before].find(([, { element }]) => element.contains(document.activeElement))?.[0];
    rendered = new Map(
      items.map((item) => {
        const content = JSON.stringify(item);
        const old = before.get(getKey(item));
        return [getKey(item), old?.content === content ? old : { content, element: render(item) }];
      }),
    );
    for (const [id, old] of before) {
      if (rendered.get(id) !== old) old.element.remove();
    }
    [...rendered.values()].forEach(({ element }, i) => {
      if (parent.children[i] !== element) parent.insertBefore(element, parent.children[i] ?? null);
    });
    if (focused !== undefined && !parent.contains(document.activeElement)) {
      listFocusTargets(rendered.get(focused)?.element ?? parent)[0]?.focus({ preventScroll: true });
    }
  };
}

/** @param {HTMLElement} parent */
const listFocusTargets = (parent) => [
  .../** @type {NodeListOf<HTMLElement>} */ (parent.querySelectorAll("[data-stop]")),
];

/**
 * Makes a long list one stop for the Tab key. The arrow keys, Home and End move among its data-stop elements.
 * @template {HTMLElement} E
 * @param {E} parent
 */
export function addArrowKeyNavigation(parent) {
  /** @type {EventTarget | null} */
  let lastFocused = null;
  const updateTabIndexes = () => {
    const all = listFocusTargets(parent);
    const tabStop = all.find((target) => target === lastFocused) ?? all[0];
    for (const target of all) target.tabIndex = target === tabStop ? 0 : -1;
  };
  updateTabIndexes();
  new MutationObserver(updateTabIndexes).observe(parent, { childList: true, subtree: true });
  parent.addEventListener("focusin", (event) => {
    lastFocused = event.target;
    updateTabIndexes();
  });
  parent.addEventListener("keydown", (event) => {
    const all = listFocusTargets(parent);
    const index = all.findIndex((target) => target === event.target);
    const nextIndex = {
      ArrowDown: index + 1,
      ArrowRight: index + 1,
      ArrowUp: index - 1,
      ArrowLeft: index - 1,
      Home: 0,
      End: all.length - 1,
    }[event.key];
    if (index < 0 || nextIndex === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    all[nextIndex]?.focus();
  });
  return parent;
}
