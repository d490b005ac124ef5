// What the server's routes reply with. Only the type checker reads this file.

/** What a photo's card shows. `version` changes with its row or its file. */
export interface Summary {
  id: string;
  version: string;
  name: string;
  short_name: string;
  width: number | null;
  height: number | null;
  taken: string | null;
  flags: string[];
}

export interface Status {
  name: string;
  generation: number;
  images: number;
  roots: string[];
  /** The quality flags that the index's model can give. */
  flags: string[];
  locked: boolean;
  damage: string[];
  reads_text: boolean;
  teachable: boolean;
  read_only: boolean;
  taught: AnswerCounts[];
}

export interface AnswerCounts {
  concept: string;
  yes: number;
  no: number;
}

/** What a typed name means: a `concept` of the model, or else a `problem`. `name` is its normal form. */
export interface Meaning {
  name: string;
  concept: string | null;
  problem: string | null;
  suggestions: string[];
}

export type Order = "similar" | "likely" | "nearest" | "uncertain" | "score" | "typical" | "unusual" | "newest";

export interface Match extends Summary {
  score: number | null;
  concepts: string[];
  /** The user's answer about the concept that is being taught. */
  answer: boolean | null;
}

export interface Tag {
  concept: string;
  score: number;
  box: number[] | null;
  sure: boolean;
}

export interface Photo extends Summary {
  tags: Tag[];
  answers: [concept: string, yes: boolean][];
  keywords: string[];
  folder: string | null;
  position: [latitude: number, longitude: number] | null;
  shot: [start: number, end: number] | null;
}

export interface StoredAnswer extends Summary {
  answer: boolean;
  learned: boolean;
  indexed: boolean;
}

export interface Duplicate extends Summary {
  keep: boolean | null;
  bytes: number;
  reason: string;
}

/** Some photos that the overview counts, and the filters that list them. */
export interface Finding {
  name: string;
  images: number;
  share: number;
  filters: Record<string, string[]>;
  examples: Summary[];
  parts: Finding[];
}

/** The replies to GET, by route. */
export interface Questions {
  state: Status;
  concepts: [concept: string, photos: number][];
  meaning: Meaning;
  folders: string[];
  photos: { photos: Match[]; more: boolean; order: Order; advice: string[] };
  together: { photos: number; companions: { concept: string; photos: number; share: number }[] };
  photo: Photo;
  picture: null;
  answers: { answers: StoredAnswer[]; total: number; more: boolean; concepts: AnswerCounts[] };
  duplicates: {
    groups: { number: number; size: number; photos: Duplicate[] }[];
    total: number;
    spare: number;
    more: boolean;
  };
  overview: Record<"themes" | "problems" | "concepts" | "years" | "widths", Finding[]>;
}

/** The replies to POST, by route. */
export interface Commands {
  upload: { dropped: string };
  answer: object;
  teach: { matches: number; left_out: string[] };
}
