import { OrderMqError, quote } from './errors.ts';
import { LIMITS } from './limits.ts';
import type { Filterable, FilterText, MessageFilter } from './message-filter.ts';

/** RocketMQ's tag expression: `*` or nothing for all messages, else tags separated by `||`. */
export class TagFilter implements MessageFilter {
  readonly type = 'TAG';
  /** Equal for filters that match the same messages. */
  readonly expression: string;
  readonly id: string;
  readonly text: FilterText;
  /** Empty for `*`. */
  readonly tags: ReadonlySet<string>;
  readonly needsProperties = false;

  constructor(expression: string) {
    if (Buffer.byteLength(expression) > LIMITS.tagExpressionBytes) {
      throw new OrderMqError(
        'INVALID_ARGUMENT',
        `A tag expression is over ${LIMITS.tagExpressionBytes} bytes`,
      );
    }
    const matchesAll = ['', '*'].includes(expression.trim());
    const tags = matchesAll ? [] : expression.split('||').map((tag) => tag.trim());
    this.tags = new Set(tags.filter(Boolean).sort());
    if (!matchesAll && this.tags.size === 0) {
      throw new OrderMqError('INVALID_ARGUMENT', `The tag expression ${quote(expression)} names no tag`);
    }
    this.expression = matchesAll ? '*' : [...this.tags].join(' || ');
    this.id = `${this.type} ${this.expression}`;
    this.text = { tags: this.expression, filter: undefined };
  }

  matches({ tag }: Filterable): boolean {
    return this.tags.size === 0 || (tag !== undefined && this.tags.has(tag));
  }

  covers({ tags }: MessageFilter): boolean {
    return this.tags.size === 0 || (tags.size > 0 && [...tags].every((tag) => this.tags.has(tag)));
  }
}

export const ALL_TAGS = new TagFilter('*');
