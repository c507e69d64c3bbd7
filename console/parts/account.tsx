// What the account may do and see. The broker decides; this only keeps a page from offering what would be
// refused, and from showing what is hidden as not being there.
import { createContext, type VNode } from 'preact';
import { useContext } from 'preact/hooks';
import { type Access, FULL_ACCESS, type Kind } from '../../src/server/security/access.ts';
import { words } from '../words/words.ts';
import { Empty } from './layout.tsx';

export const Account = createContext<Access>(FULL_ACCESS);

export const useAccess = (): Access => useContext(Account);

/** Whether it may retry and skip this group's messages of this topic. */
export function mayRepair(access: Access, { group, topic }: { group: string; topic: string }): boolean {
  return access.isAllowed('admin', 'group', group) && access.isAllowed('read', 'topic', topic);
}

/** Says that there is nothing, or nothing that this account may see. */
export function Nothing(props: { among: Kind; command?: string; children: string }): VNode {
  if (!useAccess().canSeeAll(props.among)) return <Empty>{words.hidden.nothing}</Empty>;
  return <Empty command={props.command}>{props.children}</Empty>;
}
