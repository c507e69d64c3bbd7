import { useEffect, useLayoutEffect, useReducer, useState } from 'preact/hooks';
import { type Answer, type ApiError, type Fields, query, type QueryName, toSearch } from './api.ts';

export interface Live<Data> {
  /** The last answer, which stays while later requests fail. */
  readonly data?: Data;
  readonly error?: ApiError;
}

/** A slow answer is asked for less often, so that open consoles never keep a struggling broker busy. */
const REST_FACTOR = 4;
const REST_MS_MAX = 15_000;

const refreshes = new EventTarget();

/** Asks everything on the page again now, as after an action. */
export function refresh(): void {
  refreshes.dispatchEvent(new Event('refresh'));
}

/** Keeps a query's answer fresh. To ask with other `fields`, start anew under another `key`. */
export function useLive<Name extends QueryName>(
  name: Name,
  fields: Fields = {},
  everyMs = 2000,
): Live<Answer<Name>> {
  const [live, setLive] = useState<Live<Answer<Name>>>({});
  const refreshCount = useEvent(refreshes, 'refresh');
  const visibilityCount = useEvent(document, 'visibilitychange');

  useEffect(() => {
    let timer: number | undefined;
    let isCurrent = true;
    async function poll(): Promise<void> {
      const startMs = performance.now();
      const outcome = await query(name, fields).then(
        (data) => ({ data, error: undefined }),
        (error: ApiError) => ({ error }),
      );
      if (!isCurrent) return;
      setLive((last) => ({ ...last, ...outcome }));
      const tookMs = performance.now() - startMs;
      const restMs = document.hidden ? REST_MS_MAX : Math.min(REST_MS_MAX, tookMs * REST_FACTOR);
      if (everyMs < Infinity) timer = window.setTimeout(() => void poll(), Math.max(everyMs, restMs));
    }
    void poll();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [name, toSearch(fields), everyMs, refreshCount, visibilityCount]);

  return live;
}

/** Renders again on each event, and counts them. */
export function useEvent(target: EventTarget, type: string): number {
  const [count, increment] = useReducer<number, Event>((last) => last + 1, 0);
  useLayoutEffect(() => {
    target.addEventListener(type, increment);
    return () => target.removeEventListener(type, increment);
  }, [target, type]);
  return count;
}
