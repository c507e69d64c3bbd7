import { EncodedEntry, type SequencedEntry } from '../../src/protocol/sequenced-send.ts';
import { Slab } from '../../src/protocol/slab.ts';

export function encodeSequencedEntries(entries: readonly SequencedEntry[]): Buffer {
  const slab = new Slab();
  const messages = entries.map(({ queueId, routedByKey, bornAtMs, body, properties }) => {
    return { queueId, entry: new EncodedEntry(slab, body, properties.toString(), routedByKey, bornAtMs) };
  });
  return Buffer.concat(EncodedEntry.join(messages));
}
