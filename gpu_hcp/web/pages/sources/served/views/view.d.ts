// What a view is. Only the type checker reads this file.
import type { Child } from "shared/dom";

export interface Content {
  parts: Child[];
  /** Whether another page follows. */
  more?: boolean;
}

export interface Surroundings {
  /** Aborted once the view's content has been replaced. */
  replaced: AbortSignal;
  /** Fetches and shows the view again. */
  redraw: () => Promise<void>;
}

/** Fetches what a state asks for, and returns the elements that show it. */
export type View = (query: URLSearchParams, surroundings: Surroundings) => Promise<Content>;
