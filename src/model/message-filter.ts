// Which messages a consumer wants: by their tags, which the index has, or by their properties, which it has not.
import { OrderMqError } from './errors.ts';
import type { Properties } from './message.ts';
import { SqlFilter } from './sql92/sql-filter.ts';
import { TagFilter } from './tag-filter.ts';

/** A filter as options, requests and records write it. With an SQL92 `filter`, the tags are `*`. */
export interface FilterText {
  readonly tags: string;
  readonly filter?: string | undefined;
}

export interface Filterable {
  readonly tag: string | undefined;
  /** Absent unless they were loaded. An error says why they could not be. */
  readonly properties?: Readonly<Properties> | OrderMqError | undefined;
}

export interface MessageFilter {
  /** RocketMQ's name for its language. */
  readonly type: 'TAG' | 'SQL92';
  readonly expression: string;
  /** Equal for filters of one type and expression. */
  readonly id: string;
  readonly text: FilterText;
  /** The tags that it names. None unless it is a tag expression. */
  readonly tags: ReadonlySet<string>;
  /** It can judge only a message whose properties were loaded. */
  readonly needsProperties: boolean;
  matches(message: Filterable): boolean;
  /** Whether it is sure to match every message that the other does. */
  covers(other: MessageFilter): boolean;
}

export function filterOf({ tags = '*', filter }: Partial<FilterText>): MessageFilter {
  const tagFilter = new TagFilter(tags);
  if (filter === undefined) return tagFilter;
  if (tagFilter.tags.size === 0) return new PropertyFilter(filter);
  throw new OrderMqError(
    'INVALID_ARGUMENT',
    "tags and filter cannot be used together. Name the tags in the filter, as in TAGS IN ('created', 'paid')",
  );
}

/** Matches what either does, and is shown as the first. */
export function eitherOf(first: MessageFilter, second: MessageFilter): MessageFilter {
  return {
    type: first.type,
    expression: first.expression,
    id: JSON.stringify([first.id, second.id]),
    text: first.text,
    tags: new Set(),
    needsProperties: first.needsProperties || second.needsProperties,
    matches: (message) => first.matches(message) || second.matches(message),
    covers: (other) => first.covers(other) || second.covers(other),
  };
}

class PropertyFilter implements MessageFilter {
  readonly type = 'SQL92';
  readonly expression: string;
  readonly id: string;
  readonly text: FilterText;
  readonly tags: ReadonlySet<string> = new Set();
  readonly needsProperties = true;
  readonly #condition: SqlFilter;

  constructor(text: string) {
    this.#condition = new SqlFilter(text);
    this.expression = this.#condition.expression;
    this.id = `${this.type} ${this.expression}`;
    this.text = { tags: '*', filter: this.expression };
  }

  /** A message that cannot be read is not left out, so whoever would deliver it must report it. */
  matches({ properties }: Filterable): boolean {
    if (properties === undefined)
      throw new Error('An SQL92 filter was given a message without its properties');
    return properties instanceof OrderMqError || this.#condition.matches(properties);
  }

  covers({ id }: MessageFilter): boolean {
    return id === this.id;
  }
}
