// Names go in the query of the fragment, where a slash or a dot means nothing.
import type { GroupLane } from '../src/server/http/views.ts';
import { type Fields, type Json, toSearch } from './api.ts';
import { refresh } from './hooks.ts';

export function linkTo(page: string, fields: Fields = {}): string {
  return `#/${page}${toSearch(fields)}`;
}

/** Where the browser is already, it asks again. */
export function goTo(link: string): void {
  if (location.hash === link) refresh();
  else location.hash = link;
}

export type LaneName = Pick<Json<GroupLane>, 'topic' | 'key' | 'queue' | 'unordered'>;

/** With `id`, the page opens at that message. */
export function linkToLane({ topic, key, queue, unordered }: LaneName, id?: string): string {
  if (key !== undefined) return linkTo('key', { topic, key, id });
  if (unordered)
    return linkTo('key', { topic, shard: unordered.brokerName, unordered: unordered.position, id });
  return linkTo('key', { topic, shard: queue?.brokerName, queue: queue && String(queue.queueId), id });
}

export function currentPlace(): { page: string; fields: Fields } {
  const [, page = '', search] = /^#\/([^?]*)(.*)$/s.exec(location.hash) ?? [];
  return { page, fields: Object.fromEntries(new URLSearchParams(search)) };
}
