// Names go in the query of the fragment, where a slash or a dot means nothing.
import type { GroupLane } from '../src/server/http/views.ts';
import { type Fields, type Json, toSearch } from './api.ts';

export function linkTo(page: string, fields: Fields = {}): string {
  return `#/${page}${toSearch(fields)}`;
}

export type LaneName = Pick<Json<GroupLane>, 'topic' | 'key' | 'queue' | 'unordered'>;

export function linkToLane({ topic, key, queue, unordered }: LaneName): string {
  if (key !== undefined) return linkTo('key', { topic, key });
  if (unordered) return linkTo('key', { topic, shard: unordered.brokerName, unordered: unordered.position });
  return linkTo('key', { topic, shard: queue?.brokerName, queue: queue && String(queue.queueId) });
}

export function currentPlace(): { page: string; fields: Fields } {
  const [, page = '', search] = /^#\/([^?]*)(.*)$/s.exec(location.hash) ?? [];
  return { page, fields: Object.fromEntries(new URLSearchParams(search)) };
}
