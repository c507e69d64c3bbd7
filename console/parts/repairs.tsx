// The questions about a group's messages of one topic, which several pages ask.
import type { ComponentChildren, VNode } from 'preact';
import { act, query } from '../api.ts';
import { words } from '../words/words.ts';
import { mayRepair, useAccess } from './account.tsx';
import { ask, fellShort, type Question, QuestionButton } from './actions.tsx';
import { Count, Fact } from './layout.tsx';
import { Text } from './text.tsx';

interface Subscription {
  group: string;
  topic: string;
}

const { terms, repair } = words;

export function RetryAllButton(
  props: Subscription & { errorIncludes?: string | undefined; children: string },
): VNode | null {
  const { group, topic, errorIncludes } = props;
  if (!mayRepair(useAccess(), props)) return null;

  async function prepare(): Promise<Question> {
    // One error's text may be a part of another's, so the broker counts.
    const { errors } = await query('keys', { group, topic, errorIncludes });
    return {
      title: repair.retryAllTitle,
      effect: repair.retryAllEffect,
      subject: (
        <Subject group={group} topic={topic}>
          <Fact label={repair.errorIncludes}>{errorIncludes && <Text value={errorIncludes} />}</Fact>
          <Fact label={words.overview.parkedLanes}>
            <Count value={errors.parked} />
          </Fact>
        </Subject>
      ),
      confirm: repair.retryAllConfirm,
      isDestructive: false,
      async run() {
        const { count } = await act('retry-all', { group, topic, errorIncludes });
        return count > 0 ? repair.retriedAll(count) : fellShort(repair.noneParked);
      },
    };
  }
  return <QuestionButton prepare={prepare}>{props.children}</QuestionButton>;
}

export function UnsubscribeButton({ group, topic, lag }: Subscription & { lag: number }): VNode | null {
  if (!useAccess().isAllowed('admin', 'group', group)) return null;
  const question: Question = {
    title: repair.unsubscribeTitle,
    effect: repair.unsubscribeEffect,
    subject: (
      <Subject group={group} topic={topic}>
        <Fact label={terms.lag}>
          <Count value={lag} />
        </Fact>
      </Subject>
    ),
    confirm: repair.unsubscribeConfirm,
    isDestructive: true,
    run: async () => repair.unsubscribed((await act('unsubscribe', { group, topic })).skipped),
  };
  return <button onClick={() => ask(question)}>{repair.unsubscribe}</button>;
}

/** What a question is about. */
export function Subject(props: {
  group: string;
  topic?: string | undefined;
  children: ComponentChildren;
}): VNode {
  return (
    <dl class="facts">
      <Fact label={terms.group}>
        <Text value={props.group} isWhole />
      </Fact>
      <Fact label={terms.topic}>{props.topic && <Text value={props.topic} isWhole />}</Fact>
      {props.children}
    </dl>
  );
}
