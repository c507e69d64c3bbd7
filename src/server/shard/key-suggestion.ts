// Java applications put an order's id in `KEYS`, where it orders nothing until the topic is told so.
import type { Topic } from '../../core/topics/topic.ts';
import type { KeySuggestion } from '../../model/descriptions.ts';
import { LIMITS, MIB } from '../../model/limits.ts';
import type { IndexEntry } from '../../model/log.ts';
import { Property } from '../../model/message.ts';
import { ownerOf } from '../../model/names.ts';
import type { Store } from '../../store/store.ts';
import { readRecordIfIntact } from './read-records.ts';

const SCANNED_MAX = 1000;
const READ_MAX = 32;
const READ_BYTES_MAX = MIB;

/** Reads a few of the newest keyless messages when asked, so sends pay nothing for it. */
export async function suggestKeyProperty(store: Store, topic: Topic): Promise<KeySuggestion | undefined> {
  const { keyProperty, global } = topic.record;
  if (!topic.hasKeyless || keyProperty !== undefined || global || ownerOf(topic.name) !== undefined)
    return undefined;
  const sample = await newestKeyless(store, topic);
  const values: string[] = [];
  for (const entry of sample) {
    const value = (await readRecordIfIntact(store, entry))?.properties[Property.lookupKeys];
    if (value) values.push(value);
  }
  // With the setting, a send whose value is too long for a key would be refused.
  const areFit = values.every((value) => Buffer.byteLength(value) <= LIMITS.keyBytes);
  if (!areFit || 2 * values.length <= sample.length) return undefined;
  return {
    keyProperty: Property.lookupKeys,
    sampled: sample.length,
    carrying: values.length,
    example: values[0]!,
  };
}

async function newestKeyless({ catalog }: Store, topic: Topic): Promise<IndexEntry[]> {
  const sample: IndexEntry[] = [];
  let sizeBytes = 0;
  for await (const entries of catalog.newest(topic.id, SCANNED_MAX)) {
    for (const entry of entries.filter(({ key }) => key === undefined).reverse()) {
      sample.push(entry);
      sizeBytes += entry.sizeBytes;
      if (sample.length === READ_MAX || sizeBytes >= READ_BYTES_MAX) return sample;
    }
  }
  return sample;
}
