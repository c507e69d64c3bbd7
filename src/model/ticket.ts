/**
 * What a producer is given for a message that the broker holds, and shows to commit, roll back or recall it.
 * A position alone can be guessed, and a log that was rolled back gives it out again.
 */
export interface Ticket {
  readonly position: number;
  /** 48 random bits. */
  readonly secret: number;
}
