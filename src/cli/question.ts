import { createInterface } from 'node:readline';
import { escapeText } from './text.ts';

/** Whether someone can both see a question and answer it. Standard output may go anywhere. */
export function isOnTerminal(): boolean {
  return process.stdin.isTTY && process.stderr.isTTY;
}

/** Only "y" and "yes" agree. An empty line, the end of input and Ctrl-C do not. */
export async function askYesOrNo(question: string): Promise<boolean> {
  // The terminal itself edits the line, so there is no mode to put back.
  const lines = createInterface({ input: process.stdin, terminal: false });
  const giveUp = (): void => lines.close();
  process.once('SIGINT', giveUp);
  process.stderr.write(`${escapeText(question)} [y/N] `);
  try {
    for await (const line of lines) return /^y(es)?$/i.test(line.normalize('NFKC').trim());
    process.stderr.write('\n');
    return false;
  } finally {
    process.off('SIGINT', giveUp);
    lines.close();
  }
}
