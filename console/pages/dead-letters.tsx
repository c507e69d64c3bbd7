import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { act, type Answer, type Fields } from '../api.ts';
import { type Live, useLive } from '../hooks.ts';
import { goTo, linkTo } from '../links.ts';
import { Nothing, useAccess } from '../parts/account.tsx';
import { ask, fellShort } from '../parts/actions.tsx';
import { Badge, Card, Count, Empty, Fact, Heading, Loaded } from '../parts/layout.tsx';
import { CursorPager, useCursors } from '../parts/pager.tsx';
import { Subject } from '../parts/repairs.tsx';
import { Rows } from '../parts/table.tsx';
import { FromNow, NameLink, OnTopic, Text } from '../parts/text.tsx';
import { words } from '../words/words.ts';

type Filter = Partial<Record<(typeof FILTER_FIELDS)[number], string>>;
type Page = Answer<'dead-letters'>;
type Letter = Page['deadLetters'][number];
/** What a redrive or a purge is sent with. `upTo` keeps it to the letters that were there to be seen. */
type Selection = Filter & { group: string; upTo: string; ref?: string };

const FILTER_FIELDS = ['key', 'topic', 'id'] as const;
const REFRESH_MS = 5000;
const { terms, deadLetters: said } = words;

/** Shows the letters of one group: the one in `fields`, or else the one that had most when the page opened. */
export function DeadLettersPage(props: { overview: Live<Answer<'overview'>>; fields: Fields }): VNode {
  const { key, topic, id } = props.fields;
  const chosen = useRef(props.fields.group);
  const groups = (props.overview.data?.groups ?? [])
    .filter(({ name, deadLetters }) => deadLetters > 0 || name === chosen.current)
    .sort((a, b) => b.deadLetters - a.deadLetters);
  const group = (chosen.current ??= groups[0]?.name);
  return (
    <>
      <Heading title={terms.deadLetters}>
        {groups.length > 1 && (
          <select
            aria-label={terms.group}
            value={group}
            onChange={({ currentTarget }) => goTo(linkTo('dead-letters', { group: currentTarget.value }))}
          >
            {groups.map(({ name, deadLetters }) => (
              <option key={name} value={name}>
                {name} · {said.count(deadLetters)}
              </option>
            ))}
          </select>
        )}
      </Heading>
      {group === undefined ? (
        <Loaded live={props.overview}>
          {() => (
            <Card>
              <Nothing among="group">{said.none}</Nothing>
            </Card>
          )}
        </Loaded>
      ) : (
        <Letters group={group} filter={{ key, topic, id }} />
      )}
    </>
  );
}

function Letters({ group, filter }: { group: string; filter: Filter }): VNode {
  const cursors = useCursors();
  const live = useLive('dead-letters', { group, ...filter, after: cursors.after }, REFRESH_MS);
  return (
    <Loaded live={live}>
      {({ total, deadLetters, upTo, next }) => (
        <Card
          title={<NameLink kind="group" name={group} />}
          aside={
            total > 0 && (
              <>
                {said.count(total)}
                <Buttons selection={{ group, upTo, ...filter }} letters={deadLetters} total={total} />
              </>
            )
          }
        >
          {(total > 0 || isFiltered(filter)) && <FilterForm group={group} filter={filter} />}
          {deadLetters.length > 0 && <LetterTable group={group} upTo={upTo} letters={deadLetters} />}
          {total === 0 && <Empty>{isFiltered(filter) ? words.table.noMatch : said.none}</Empty>}
          {total > 0 && deadLetters.length === 0 && (
            <Empty>{cursors.after === undefined ? words.hidden.nothing : words.table.noMore}</Empty>
          )}
          <CursorPager cursors={cursors} next={next} />
        </Card>
      )}
    </Loaded>
  );
}

function isFiltered(filter: Filter): boolean {
  return FILTER_FIELDS.some((field) => filter[field] !== undefined);
}

function FilterForm({ group, filter }: { group: string; filter: Filter }): VNode {
  function submit(event: SubmitEvent): void {
    event.preventDefault();
    const given = [...new FormData(event.target as HTMLFormElement)].filter(([, value]) => value !== '');
    goTo(linkTo('dead-letters', { group, ...(Object.fromEntries(given) as Fields) }));
  }
  return (
    <form class="filters" onSubmit={submit}>
      {FILTER_FIELDS.map((field) => (
        <input
          name={field}
          defaultValue={filter[field]}
          placeholder={terms[field]}
          aria-label={terms[field]}
          spellcheck={false}
        />
      ))}
      <button>{words.table.filter}</button>
    </form>
  );
}

function LetterTable({ group, upTo, letters }: { group: string; upTo: string; letters: Letter[] }): VNode {
  return (
    <Rows
      rows={letters}
      idOf={({ ref }) => ref}
      columns={[
        {
          title: terms.key,
          kind: 'name',
          cell: ({ topic, key, id }) => (
            <>
              <a
                class="key"
                href={key === undefined ? linkTo('search', { text: id }) : linkTo('key', { topic, key, id })}
              >
                <Text value={key ?? id} />
              </a>
              <OnTopic name={topic} />
            </>
          ),
        },
        {
          title: terms.body,
          kind: 'prose',
          cell: ({ tag, preview = '' }) => (
            <>
              {tag !== undefined && (
                <Badge>
                  <Text value={tag} />
                </Badge>
              )}{' '}
              <Text value={preview} />
            </>
          ),
        },
        { title: terms.lastError, kind: 'prose', value: ({ lastError }) => lastError },
        { title: terms.stored, cell: ({ storedAt }) => <FromNow at={storedAt} /> },
        { title: terms.attempts, kind: 'number', value: ({ attempts }) => attempts },
        {
          title: '',
          cell: (letter) => (
            <Buttons selection={{ group, upTo, ref: letter.ref }} letters={[letter]} total={1} />
          ),
        },
      ]}
    />
  );
}

/** `letters` are those of the selection that are on the page. */
function Buttons(props: { selection: Selection; letters: Letter[]; total: number }): VNode | null {
  const { selection, letters, total } = props;
  const access = useAccess();
  if (!access.isAllowed('admin', 'group', selection.group)) return null;
  const mayRedrive = letters.every(({ topic }) => access.isAllowed('write', 'topic', topic));
  const only = selection.ref === undefined ? undefined : letters[0];
  const scope = only ? 'one' : isFiltered(selection) ? 'matching' : 'all';

  function askTo(action: 'redrive' | 'purge'): void {
    const { topic, key, id } = only ?? selection;
    ask({
      title: said[action].title(total),
      effect: said[action].effect,
      subject: (
        <Subject group={selection.group} topic={topic}>
          <Fact label={terms.key}>{key && <Text value={key} />}</Fact>
          <Fact label={terms.id}>{id && <Text value={id} />}</Fact>
          <Fact label={terms.deadLetters}>
            <Count value={total} />
          </Fact>
        </Subject>
      ),
      confirm: said[action].confirm,
      isDestructive: action === 'purge',
      async run() {
        const result = await act(action, selection);
        const text = said[action].done(result);
        return result.count < total ? fellShort(text) : text;
      },
    });
  }

  return (
    <div class="buttons">
      {mayRedrive && (
        <button class={only ? undefined : 'primary'} onClick={() => askTo('redrive')}>
          {said.redrive[scope]}
        </button>
      )}
      <button onClick={() => askTo('purge')}>{said.purge[scope]}</button>
    </div>
  );
}
