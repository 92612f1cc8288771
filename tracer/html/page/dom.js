// Builds elements. Text goes in only as text nodes, and the page's policy forbids anything else.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  fill(made, ...children);
  return made;
}

/**
 * Replaces the children of `parent`, leaving out those that are false or empty.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => child || []));
}

/**
 * @param {string} className
 * @param {() => void} action
 * @param {Child[]} children
 */
export function button(className, action, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", action);
  return made;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Runs the action that `actions` has for a key that is pressed in `target`.
 * @param {HTMLElement} target
 * @param {Record<string, (event: KeyboardEvent) => void>} actions
 */
export function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    const isTyped =
      event.target instanceof HTMLSelectElement || event.target instanceof HTMLInputElement;
    const isBrowsers = event.ctrlKey || event.metaKey || event.altKey;
    if (isTyped || isBrowsers || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  });
}

/**
 * Calls `begin` when a drag starts in `target`. What it returns is called at each move, and once
 * more with `isOver` when the button is released.
 * @param {HTMLElement} target
 * @param {(down: PointerEvent) => (now: PointerEvent, isOver: boolean) => void} begin
 */
export function onDrag(target, begin) {
  target.addEventListener("pointerdown", (down) => {
    if (down.button === 2) return;
    const follow = begin(down);
    target.setPointerCapture(down.pointerId);
    target.onpointermove = (now) => follow(now, false);
    target.onpointerup = (now) => follow(now, true);
    target.onlostpointercapture = () => {
      target.onpointermove = target.onpointerup = null;
    };
  });
}

/**
 * Shows `lines` beside the pointer, or hides the tip if there are none.
 * @param {MouseEvent} event
 * @param {string[]} lines
 */
export function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = lines.length === 0;
  fill(tip, ...lines.map((line) => element("div", "", line.slice(0, 600))));
  const left = Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8);
  const below = event.clientY + 18;
  const fits = below + tip.offsetHeight < innerHeight;
  const top = fits ? below : event.clientY - tip.offsetHeight - 10;
  tip.style.translate = `${left}px ${top}px`;
}

/**
 * Tells a screen reader where the keyboard is in a picture.
 * @param {string} text
 */
export const announce = (text) => fill(byId("announcement"), text);

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
