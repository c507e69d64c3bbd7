import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { words } from '../words/words.ts';

type Turn = (() => void) | false | undefined;

/** Nothing if there is one page. */
export function Pager(props: {
  onPrevious: Turn;
  onNext: Turn;
  labels?: [string, string];
  children?: ComponentChildren;
}): VNode | null {
  const { onPrevious, onNext, labels = [words.table.previous, words.table.next] } = props;
  if (!onPrevious && !onNext) return null;
  return (
    <div class="pager" onClick={showStart}>
      <span>{props.children}</span>
      <button disabled={!onPrevious} onClick={onPrevious || undefined}>
        {labels[0]}
      </button>
      <button disabled={!onNext} onClick={onNext || undefined}>
        {labels[1]}
      </button>
    </div>
  );
}

/** A page is read from its top. */
function showStart({ target }: MouseEvent): void {
  const card = target instanceof HTMLButtonElement ? target.closest('.card') : null;
  if (card && card.getBoundingClientRect().top < 0) card.scrollIntoView();
}

/** The way to the open page, in a list that the broker pages forwards. */
interface Cursors {
  readonly after: string | undefined;
  readonly trail: readonly string[];
  setTrail(trail: readonly string[]): void;
}

export function useCursors(): Cursors {
  const [trail, setTrail] = useState<readonly string[]>([]);
  return { after: trail.at(-1), trail, setTrail };
}

export function CursorPager({ cursors, next }: { cursors: Cursors; next: string | undefined }): VNode {
  const { trail } = cursors;
  // Until a page has come, `next` is still that of the one before.
  const hasNext = next !== undefined && next !== cursors.after;
  return (
    <Pager
      onPrevious={trail.length > 0 && (() => cursors.setTrail(trail.slice(0, -1)))}
      onNext={hasNext && (() => cursors.setTrail([...trail, next]))}
    >
      {words.table.page(trail.length + 1)}
    </Pager>
  );
}
