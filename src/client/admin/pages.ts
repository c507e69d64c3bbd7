// Lists that span shards. A cursor says where each shard's part goes on, so no entry is missed or shown twice.
import { messageOf, OrderMqError, quote } from '../../model/errors.ts';

/** Up to `limit` entries, and of each list those that it gave. A list's own order stands, whatever `compare` says. */
export function mergeLists<Entry>(
  lists: readonly (readonly Entry[])[],
  limit: number,
  compare: (a: Entry, b: Entry) => number,
): { entries: Entry[]; taken: Entry[][] } {
  const entries: Entry[] = [];
  const taken = lists.map((): Entry[] => []);
  while (entries.length < limit) {
    const heads = lists.flatMap((list, at) => {
      const entry = list[taken[at]!.length];
      return entry === undefined ? [] : [{ entry, at }];
    });
    const [first] = heads.sort((a, b) => compare(a.entry, b.entry));
    if (!first) break;
    entries.push(first.entry);
    taken[first.at]!.push(first.entry);
  }
  return { entries, taken };
}

/** Safe in an address and on a command line. `kind` keeps one list from taking another's. */
export function encodeCursor(
  kind: string,
  places: Iterable<readonly [shard: string, place: unknown]>,
): string {
  return `${kind}.${Buffer.from(JSON.stringify([...places])).toString('base64url')}`;
}

/** By shard. Empty for the first page. */
export function decodeCursor<Place>(
  kind: string,
  cursor: unknown,
  isPlace: (place: unknown) => place is Place,
): Map<string, Place> {
  if (cursor === undefined) return new Map();
  try {
    const [given, text] = (cursor as string).split('.');
    const places = new Map(JSON.parse(Buffer.from(text!, 'base64url').toString()) as [string, Place][]);
    if (given === kind && [...places.values()].every(isPlace)) return places;
  } catch {
    // Refused below.
  }
  throw new OrderMqError(
    'INVALID_ARGUMENT',
    `after must be what the page before gave, not ${quote(messageOf(cursor))}`,
  );
}

export function isNatural(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

/** An array that also says where to go on. That is left out where it is printed, compared or serialized. */
export function withCursors<Entry, Cursors extends object>(
  entries: Entry[],
  cursors: Cursors,
): Entry[] & Cursors {
  for (const [name, value] of Object.entries(cursors)) Object.defineProperty(entries, name, { value });
  return entries as Entry[] & Cursors;
}
