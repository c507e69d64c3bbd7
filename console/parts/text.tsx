// Keys, bodies, names and errors come from other people's programs. They are shown only through this file.
import type { ComponentChild, VNode } from 'preact';
import { formatFromNow, formatMoment } from '../format.ts';
import { linkTo } from '../links.ts';

/** Controls, and the characters that reorder text or take no room, which would let one key pass for another. */
const UNSEEN = /([\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}\u00ad\u200b\u2060\ufeff])/u;
const SHORT_ESCAPES: Readonly<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

/** On one line, and cut off where it does not fit, unless `isWhole`. */
export function Text({ value, isWhole }: { value: string; isWhole?: boolean }): VNode {
  return (
    <bdi class={isWhole ? 'text whole' : 'text'} title={isWhole ? undefined : value}>
      {reveal(value, '')}
    </bdi>
  );
}

/** Keeps its lines. */
export function Block({ value, isError }: { value: string; isError?: boolean }): VNode {
  return (
    <pre class={isError ? 'block error' : 'block'} dir="ltr">
      {reveal(value.replaceAll('\r\n', '\n'), '\n\t')}
    </pre>
  );
}

export function NameLink({ kind, name }: { kind: 'topic' | 'group'; name: string }): VNode {
  return (
    <a href={linkTo(kind, { [kind]: name })}>
      <Text value={name} />
    </a>
  );
}

export function KeyLink({ topic, name }: { topic: string; name: string }): VNode {
  return (
    <a class="key" href={linkTo('key', { topic, key: name })}>
      <Text value={name} />
    </a>
  );
}

export function FromNow({ at }: { at: string }): VNode {
  return (
    <time dateTime={at} title={formatMoment(at)}>
      {formatFromNow(at)}
    </time>
  );
}

function reveal(text: string, kept: string): ComponentChild[] {
  return text.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0 || kept.includes(part)) return part;
    const code = part.charCodeAt(0).toString(16).padStart(4, '0');
    return <span class="escape">{SHORT_ESCAPES[part] ?? `\\u${code}`}</span>;
  });
}
