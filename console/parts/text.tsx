// Keys, bodies, names and errors come from other people's programs. They are shown only through this file.
import type { ComponentChild, VNode } from 'preact';
import { formatFromNow, formatMoment } from '../format.ts';
import { linkTo } from '../links.ts';
import { words } from '../words/words.ts';

/** Controls, and the characters that reorder text or take no room, which would let one key pass for another. */
const UNSEEN = /([\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}\u00ad\u200b\u2060\ufeff])/u;
/** A space at an end cannot be seen either. */
const EDGE_SPACES = /^(\p{Zs})?(.*?)(\p{Zs})?$/su;
const SHORT_ESCAPES: Readonly<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

const SHOWN_START_CHARS = 90;
const SHOWN_END_CHARS = 40;

/** It wraps. Unless `isWhole`, a long one loses its middle: names that are alike mostly differ at an end. */
export function Text({ value, isWhole }: { value: string; isWhole?: boolean }): VNode {
  const shown = isWhole ? value : shorten(value);
  const [, start = '', middle = '', end = ''] = EDGE_SPACES.exec(shown)!;
  return (
    <bdi class="text" title={shown === value ? undefined : value}>
      {start && escape(start)}
      {middle.split(/(?<=_)/).map((part, index) => [index > 0 && <wbr />, reveal(part, '')])}
      {end && escape(end)}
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

const NAMES_SHOWN_MAX = 3;

/** The first few, unless `isWhole`. */
export function Names(props: { kind: 'topic' | 'group'; names: string[]; isWhole?: boolean }): VNode {
  const shown = props.isWhole ? props.names : props.names.slice(0, NAMES_SHOWN_MAX);
  return (
    <span class="names">
      {shown.map((name) => (
        <NameLink key={name} kind={props.kind} name={name} />
      ))}
      {shown.length < props.names.length && (
        <span class="muted">{words.more(props.names.length - shown.length)}</span>
      )}
    </span>
  );
}

/** The second line of a cell. */
export function OnTopic({ name }: { name: string }): VNode {
  return (
    <div class="detail">
      <NameLink kind="topic" name={name} />
    </div>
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

function shorten(text: string): string {
  const chars = Array.from(text);
  if (chars.length <= SHOWN_START_CHARS + SHOWN_END_CHARS) return text;
  return `${chars.slice(0, SHOWN_START_CHARS).join('')}…${chars.slice(-SHOWN_END_CHARS).join('')}`;
}

function reveal(text: string, kept: string): ComponentChild[] {
  return text
    .split(UNSEEN)
    .map((part, index) => (index % 2 === 0 || kept.includes(part) ? part : escape(part)));
}

function escape(char: string): VNode {
  const code = char.charCodeAt(0).toString(16).padStart(4, '0');
  return <span class="escape">{SHORT_ESCAPES[char] ?? `\\u${code}`}</span>;
}
