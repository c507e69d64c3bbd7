import { escapeText } from './text.ts';
import { View } from './view.ts';

/** Results go to standard output and everything else to standard error, always escaped. */
export class Output {
  readonly #options: { readonly json?: boolean };
  readonly #broken = new AbortController();
  #lastWrite = Promise.resolve(true);

  constructor(options: { readonly json?: boolean }) {
    this.#options = options;
    process.stdout.on('error', (error) => this.#broken.abort(error));
    // There is nowhere left to report this.
    process.stderr.on('error', () => {});
  }

  get isJson(): boolean {
    return this.#options.json === true;
  }

  /** Aborts when standard output takes no more. */
  get broken(): AbortSignal {
    return this.#broken.signal;
  }

  /** With `--json` prints each value on a line, and otherwise what `describe` draws. */
  async show(values: readonly unknown[], describe: (view: View) => unknown): Promise<void> {
    if (this.isJson) {
      await this.print(values.map(toJson));
      return;
    }
    const view = new View((await import('string-width')).default);
    describe(view);
    await this.print(view.lines);
  }

  /** The outcome of a change. */
  async report(value: unknown, sentence: string): Promise<void> {
    await this.print([this.isJson ? toJson(value) : sentence]);
  }

  /** Resolves to whether the operating system took the lines. */
  print(lines: readonly string[]): Promise<boolean> {
    const text = lines.map((line) => `${escapeText(line)}\n`).join('');
    this.#lastWrite = new Promise((resolve) => {
      if (this.broken.aborted) return resolve(false);
      process.stdout.write(text, (error) => {
        if (error) this.#broken.abort(error);
        resolve(!error);
      });
    });
    return this.#lastWrite;
  }

  note(text: string): void {
    process.stderr.write(`${escapeText(text)}\n`);
  }

  warn(text: string): void {
    this.note(`warning: ${text}`);
  }

  /** Fails if output was lost, unless that is because its reader had seen enough. */
  async finish(): Promise<void> {
    await this.#lastWrite;
    const error = this.broken.reason as NodeJS.ErrnoException | undefined;
    if (error && error.code !== 'EPIPE') throw new Error(`Cannot write the output: ${error.message}`);
  }
}

export function toJson(value: unknown): string {
  return JSON.stringify(value, (_, member: unknown) =>
    typeof member === 'bigint' ? String(member) : member,
  );
}
