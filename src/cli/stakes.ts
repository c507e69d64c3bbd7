// What a command says is at stake, before it deletes something or makes a group.
import type { Admin, ResetGroupOptions, Transaction, TransactionOptions } from '../index.ts';
import { unlessRefused } from './errors.ts';
import { didYouMean } from './near-match.ts';
import type { Session } from './session.ts';
import { counted, formatDuration, formatNumber, quote, shorten } from './text.ts';

const STARTS_ANEW = 'A consumer that comes back starts there as a new group does.';

/** Without a question it still says so, since a script can have a typing mistake too. */
export async function confirmIfNewGroup(session: Session, group: string): Promise<void> {
  const news = await newsOfGroup(session, group);
  if (news === undefined) return;
  if (session.asks) await session.confirm([news], 'Create it?');
  else session.output.note(news);
}

/** Nothing if the group exists, or if the broker is a real RocketMQ, which does not tell. */
async function newsOfGroup(session: Session, group: string): Promise<string | undefined> {
  const groups = await unlessRefused((await session.admin()).listGroups(), 'UNSUPPORTED');
  const names = groups?.map(({ name }) => name);
  if (!names || names.includes(group)) return undefined;
  return `There is no group ${quote(group)}${session.ofThoseSeen}, so this creates it.${didYouMean(group, names)}`;
}

export async function confirmReset(session: Session, reset: ResetGroupOptions): Promise<void> {
  const { group, topic, to } = reset;
  const news = await newsOfGroup(session, group);
  if (reset.dryRun || !session.asks) return news === undefined ? undefined : session.output.note(news);
  const admin = await session.admin();
  // Also fails as the reset would, so that nobody is asked in vain.
  const { replayed, skipped } = await admin.resetGroup({ ...reset, dryRun: true });
  const holding = `The broker then keeps the messages of ${quote(topic)} until this group has finished them.`;
  if (news !== undefined) return session.confirm([news, holding], 'Create it?');
  if (!(await admin.describeGroup(group)).topics.some((read) => read.topic === topic)) {
    const addition = `The group ${quote(group)} does not read ${quote(topic)}, so this subscribes it.`;
    return session.confirm([addition, holding], 'Subscribe it?');
  }
  const counts = `This replays ${counted(replayed, 'message')} of ${quote(topic)} to ${quote(group)}, and skips ${formatNumber(skipped)} that it has not finished.`;
  // The topic and the group's members go on while the question waits.
  const meanwhile =
    to === 'last'
      ? 'It also skips what arrives before you answer.'
      : 'It also replays what the group finishes from that point on before you answer.';
  await session.confirm([counts, meanwhile], 'Reset the group?');
}

export async function confirmGroupDeletion(session: Session, group: string): Promise<void> {
  if (!session.asks) return;
  const { members, topics, deadLetters } = await (await session.admin()).describeGroup(group);
  if (members.length > 0) throw new Error(`The group ${quote(group)} has members. Stop them first`);
  const places = topics.map(
    ({ topic, lag }) =>
      `It loses its place in ${quote(topic)}, where it has ${counted(lag, 'message')} to finish.`,
  );
  const letters =
    deadLetters > 0
      ? [`The topic ${quote(`%DLQ%${group}`)} stays, with ${counted(deadLetters, 'dead letter')}.`]
      : [];
  await session.confirm([`This deletes the group ${quote(group)}.`, ...places, ...letters], 'Delete it?');
}

export async function confirmUnsubscribe(session: Session, group: string, topic: string): Promise<void> {
  if (!session.asks) return;
  const { members, topics } = await (await session.admin()).describeGroup(group);
  const place = topics.find((read) => read.topic === topic);
  // The broker refuses these, or has nothing there to lose.
  if (!place || members.some((member) => member.topics.includes(topic))) return;
  const loss = `The group ${quote(group)} loses its place in ${quote(topic)}, where it has ${counted(place.lag, 'message')} to finish.`;
  await session.confirm([loss, STARTS_ANEW], 'Unsubscribe it?');
}

export async function confirmExpiry(session: Session, group: string, expireAfterMs: number): Promise<void> {
  if (!session.asks) return;
  const found = await unlessRefused((await session.admin()).describeGroup(group), 'GROUP_NOT_FOUND');
  if (!found || (found.expireAfterMs ?? Infinity) <= expireAfterMs) return;
  const rule = `The group ${quote(group)} will lose its place in a topic after ${formatDuration(expireAfterMs)} without a consumer, counting the time so far.`;
  const unattended = found.topics
    .filter(({ topic }) => !found.members.some(({ topics }) => topics.includes(topic)))
    .map(
      ({ topic, lag }) =>
        `It has no member on ${quote(topic)}, and ${counted(lag, 'message')} to finish there.`,
    );
  await session.confirm([rule, ...unattended, STARTS_ANEW], 'Let it expire?');
}

/** `null` is the broker's, which a size limit or a filling disk may cut short. */
export async function confirmRetention(
  session: Session,
  name: string,
  wantedMs: number | null,
): Promise<void> {
  if (!session.asks) return;
  const { retentionMs, hasOwnRetention, brokerRetentionMs } = await (
    await session.admin()
  ).describeTopic(name);
  const nextMs = wantedMs ?? brokerRetentionMs;
  const stakes = [
    nextMs < retentionMs &&
      `This deletes the finished messages of ${quote(name)} that are older than ${formatDuration(nextMs)}. Until now it keeps them for ${formatDuration(retentionMs)}.`,
    wantedMs === null &&
      hasOwnRetention &&
      "The broker's size limit and a filling disk may then take younger ones.",
  ].filter((line) => line !== false);
  if (stakes.length > 0) await session.confirm(stakes, 'Shorten the retention?');
}

export async function confirmTopicDeletion(session: Session, name: string): Promise<void> {
  if (!session.asks) return;
  const admin = await session.admin();
  const shown = await unlessRefused(contentsOf(admin, name), 'UNSUPPORTED');
  const loss = `This deletes the topic ${quote(name)} with ${shown?.text ?? 'all its messages'}.`;
  const readers = shown?.groups.length ? [`It is read by ${shown.groups.map(quote).join(', ')}.`] : [];
  await session.confirm([loss, ...readers], 'Delete it?');
  if (shown && (await contentsOf(admin, name)).everSent > shown.everSent)
    throw new Error('Nothing was deleted: the topic has got more messages. Stop its producers, or add --yes');
}

async function contentsOf(
  admin: Admin,
  name: string,
): Promise<{ text: string; groups: string[]; everSent: number }> {
  const { queues, removedQueues, delayed, transactions, groups } = await admin.describeTopic(name);
  const all = [...queues, ...removedQueues];
  const stored = all.reduce((sum, { maxOffset }) => sum + maxOffset, 0);
  const expired = all.reduce((sum, { minOffset }) => sum + minOffset, 0);
  const undecided = transactions.open + transactions.setAside;
  const parts = [
    counted(stored - expired, 'message'),
    delayed > 0 && counted(delayed, 'delayed message'),
    undecided > 0 && counted(undecided, 'undecided transaction'),
  ];
  return { text: parts.filter(Boolean).join(', '), groups, everSent: stored + delayed + undecided };
}

export async function confirmRollback(session: Session, { topic, id }: TransactionOptions): Promise<void> {
  if (!session.asks) return;
  const found = await findTransaction(await session.admin(), topic, id);
  const facts = [
    found?.key !== undefined && `Its key is ${quote(found.key)}.`,
    found?.preview !== undefined && `Its body is ${quote(shorten(found.preview, 80))}.`,
  ].filter((fact) => fact !== false);
  const loss = `This discards the message of the transaction ${quote(id)} on ${quote(topic)}.`;
  await session.confirm([loss, ...facts], 'Roll it back?');
}

async function findTransaction(admin: Admin, topic: string, id: string): Promise<Transaction | undefined> {
  for (let after: string | undefined; ;) {
    const { transactions, next } = await admin.listTransactions({ topic, after, limit: 1000 });
    const found = transactions.find((transaction) => transaction.id === id);
    if (found || next === undefined) return found;
    after = next;
  }
}
