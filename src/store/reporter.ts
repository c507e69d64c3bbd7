/** Where the store tells the operator what it repaired or could not do. A pino logger is one. */
export interface Reporter {
  warn(details: object, message: string): void;
}
