import type { ComponentChildren, VNode } from 'preact';
import { words } from '../words/words.ts';

type Turn = (() => void) | false | undefined;

/** Nothing if there is one page. */
export function Pager(props: { onPrevious: Turn; onNext: Turn; children?: ComponentChildren }): VNode | null {
  const { onPrevious, onNext } = props;
  if (!onPrevious && !onNext) return null;
  return (
    <div class="pager">
      <span>{props.children}</span>
      <button disabled={!onPrevious} onClick={onPrevious || undefined}>
        {words.table.previous}
      </button>
      <button disabled={!onNext} onClick={onNext || undefined}>
        {words.table.next}
      </button>
    </div>
  );
}
