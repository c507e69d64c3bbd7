// What `cancelDelayed` finds a delayed message by. A name is in the message's timer, so it lasts as long as the delay.
import { createHash } from 'node:crypto';

/** `identity` is a message's id, or its key and `dedupId` as a label has them. */
export function delayName(topicId: number, by: 'id' | 'dedupId', identity: string | Buffer): string {
  return createHash('sha256').update(`${topicId} ${by} `).update(identity).digest().toString('base64', 0, 12);
}

interface Named {
  readonly position: number;
  readonly names?: readonly string[] | undefined;
}

/** Positions by name. Several messages may share one, but nearly all have theirs alone, and get no set. */
export class NameIndex {
  readonly #positions = new Map<string, number | Set<number>>();

  find(name: string): number[] {
    const found = this.#positions.get(name) ?? [];
    return typeof found === 'number' ? [found] : [...found];
  }

  add({ position, names = [] }: Named): void {
    for (const name of names) {
      const others = this.#positions.get(name);
      if (typeof others === 'object') others.add(position);
      else this.#positions.set(name, others === undefined ? position : new Set([others, position]));
    }
  }

  delete({ position, names = [] }: Named): void {
    for (const name of names) {
      const found = this.#positions.get(name);
      const wasLast =
        typeof found === 'object' ? found.delete(position) && found.size === 0 : found === position;
      if (wasLast) this.#positions.delete(name);
    }
  }
}
