export interface Violation {
  readonly rule:
    | 'loss'
    | 'duplicate'
    | 'phantom'
    | 'send order'
    | 'delay order'
    | 'send failure'
    | 'uncommitted'
    | 'first decision'
    | 'commit order'
    | 'recall'
    | 'consume order'
    | 'two holders'
    | 'wrong tag'
    | 'wrong blame'
    | 'early retry'
    | 'repeat'
    | 'progress'
    | 'uncounted'
    | 'early deletion'
    | 'early expiry'
    | 'extra copy'
    | 'false outcome'
    | 'double effect'
    | 'lost effect';
  readonly detail: string;
}

export const violation = (rule: Violation['rule'], detail: string): Violation => ({ rule, detail });

export const describe = ({ id, position }: { id: string; position: number }) => `${id} (at ${position})`;

export function groupBy<Item, Key>(items: readonly Item[], keysOf: (item: Item) => Key[]): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    for (const key of keysOf(item)) {
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key)!.push(item);
    }
  }
  return groups;
}
