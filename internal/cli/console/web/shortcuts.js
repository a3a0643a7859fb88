/**
 * Runs an action when its key is pressed outside a text field. An action may move the focus to a button, which Enter
 * then presses. Any other key moves it to fallback, so that text typed by mistake cannot press that button.
 * @param {AbortSignal} signal
 * @param {HTMLElement} fallback Also receives the focus when Escape is pressed in a text field.
 * @param {Record<string, (() => void) | undefined>} actions By KeyboardEvent.key.
 */
export function addShortcuts(signal, fallback, actions) {
  /** @type {Element | null} */
  let focusedByShortcut = null;
  /** @param {KeyboardEvent} event */
  function handleKey(event) {
    if (event.ctrlKey || event.altKey || event.metaKey || event.isComposing) return;
    if (event.target instanceof Element && event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") fallback.focus({ preventScroll: true });
      return;
    }
    if (event.target === focusedByShortcut && event.key.length === 1) {
      event.preventDefault();
      fallback.focus({ preventScroll: true });
    }
    focusedByShortcut = null;
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
    if (document.activeElement instanceof HTMLButtonElement) focusedByShortcut = document.activeElement;
  }
  addEventListener("keydown", handleKey, { signal });
}
