// Keeps a control that adds authority inert until its request has been in view, and in one position, for a moment.

const ARMING_DELAY_MS = 1200;

export class Arming {
  /** @param {HTMLElement} pane */
  constructor(pane) {
    this.pane = pane;
    this.armedAt = Infinity;
    this.position = "";
    /** When the press that may become a click began. */
    this.pressedAt = -Infinity;
    pane.addEventListener("pointerdown", () => (this.pressedAt = performance.now()), true);
    // A held key must not carry over to the next request.
    pane.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault(), true);
    document.addEventListener("visibilitychange", () => this.restart());
  }

  /** Call this whenever the pane shows something that the operator has not read. */
  restart() {
    this.armedAt = document.hidden ? Infinity : performance.now() + ARMING_DELAY_MS;
  }

  /** A banner or a resized window can move the pane under a resting pointer. */
  isArmed() {
    const { top, left, width, height } = this.pane.getBoundingClientRect();
    const position = [top + scrollY, left + scrollX, width, height].map(Math.round).join();
    if (position !== this.position) this.restart();
    this.position = position;
    return performance.now() >= this.armedAt;
  }

  /** Whether a click counts. Assistive technology clicks without any press. @param {MouseEvent} click */
  acceptsClick(click) {
    const isByPointer = click.detail > 0;
    return this.isArmed() && (!isByPointer || this.pressedAt >= this.armedAt);
  }
}
