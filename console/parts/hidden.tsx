// An account with few rights gets short lists. What it may not see must not be shown as not being there.
import { createContext, type VNode } from 'preact';
import { useContext } from 'preact/hooks';
import type { Hides } from '../../src/server/http/views.ts';
import { words } from '../words/words.ts';
import { Empty } from './layout.tsx';

export const Hidden = createContext<Hides>({ topics: false, groups: false });

/** Says that there is nothing, or nothing that this account may see. */
export function Nothing(props: { among: keyof Hides; command?: string; children: string }): VNode {
  if (useContext(Hidden)[props.among]) return <Empty>{words.hidden.nothing}</Empty>;
  return <Empty command={props.command}>{props.children}</Empty>;
}
