// A parser's complaint about one character does not help someone who has given the wrong kind of file.

const WHAT_IT_TAKES = '--file takes JSON Lines (one JSON value a line) or one JSON array';

/** Each is told by its first line, read as Latin-1. */
const FORMATS: readonly [start: RegExp, name: string, remedy: string][] = [
  [/^.\x8b/s, 'a gzip file', 'Unpack it into --file -'],
  [/^PK[^ -~]/, 'a ZIP file or a spreadsheet', 'Export it as JSON'],
  [/^PAR1/, 'Parquet', 'Export it as JSON'],
  [/^\s*</, 'XML or HTML', 'Convert it first'],
  [/^[^\s{[][^{[]*\t\S/, 'tab-separated text', 'Make each row a JSON object'],
  [/^[^\s{[][^{[]*[,;]\s*\S/, 'CSV', 'Make each row a JSON object'],
];

/** For an entry that is not JSON. Nothing if it is most likely JSON with a fault. */
export function complaintAboutFormat(bytes: Buffer): string | undefined {
  const start = bytes.toString('latin1', 0, 1024);
  const [, name, remedy] = FORMATS.find(([pattern]) => pattern.test(start)) ?? [];
  if (name !== undefined) return `It looks like ${name}, and ${WHAT_IT_TAKES}. ${remedy}`;
  return /^\s*[A-Za-z#]/.test(start) ? `It is not valid JSON, and ${WHAT_IT_TAKES}` : undefined;
}
