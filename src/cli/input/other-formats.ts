// A parser's complaint about one character does not help someone who has given the wrong kind of file.

const WHAT_IT_TAKES = '--file takes JSON Lines (one JSON value a line) or one JSON array';

type Format = readonly [start: RegExp, name: string, remedy: string];

/** Each is told by its first line, read as Latin-1. */
const BINARY_FORMATS: readonly Format[] = [
  [/^.\x8b/s, 'a gzip file', 'Unpack it into --file -'],
  [/^PK[^ -~]/, 'a ZIP file or a spreadsheet', 'Export it as JSON'],
  [/^PAR1/, 'Parquet', 'Export it as JSON'],
];
const TEXT_FORMATS: readonly Format[] = [
  [/^\s*</, 'XML or HTML', 'Convert it first'],
  [/^[^\s{[][^{[]*\t\S/, 'tab-separated text', 'Make each row a JSON object'],
  [/^[^\s{[][^{[]*[,;]\s*\S/, 'CSV', 'Make each row a JSON object'],
];

/** For text that is not JSON, in which a zero byte has no place. */
export function complaintAboutZeros(bytes: Buffer): string | undefined {
  if (!bytes.includes(0)) return undefined;
  return 'It has zero bytes, as UTF-16 without a byte order mark and UTF-32 do. Save the file as UTF-8';
}

/** For an entry that is not JSON. Nothing if it is most likely JSON with a fault. */
export function complaintAboutFormat(bytes: Buffer): string | undefined {
  const start = bytes.toString('latin1', 0, 1024);
  const complaintAmong = (formats: readonly Format[]): string | undefined => {
    const [, name, remedy] = formats.find(([pattern]) => pattern.test(start)) ?? [];
    return name && `It looks like ${name}, and ${WHAT_IT_TAKES}. ${remedy}`;
  };
  return (
    complaintAmong(BINARY_FORMATS) ??
    complaintAboutZeros(bytes) ??
    complaintAmong(TEXT_FORMATS) ??
    (/^\s*[A-Za-z#]/.test(start) ? `It is not valid JSON, and ${WHAT_IT_TAKES}` : undefined)
  );
}
