import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useMemo, useRef } from 'preact/hooks';
import { Access, type Grants } from '../src/server/security/access.ts';
import type { Answer, Fields } from './api.ts';
import { formatNumber, total } from './format.ts';
import { type Sample, withSample } from './history.ts';
import { type Live, useEvent, useLive } from './hooks.ts';
import { currentPlace, linkTo } from './links.ts';
import { ClusterPage } from './pages/cluster.tsx';
import { DeadLettersPage } from './pages/dead-letters.tsx';
import { GroupPage } from './pages/group.tsx';
import { KeyPage } from './pages/key.tsx';
import { GroupsPage, TopicsPage } from './pages/lists.tsx';
import { LoginPage } from './pages/login.tsx';
import { OverviewPage } from './pages/overview.tsx';
import { SearchBox, SearchPage } from './pages/search.tsx';
import { TopicPage } from './pages/topic.tsx';
import { Account } from './parts/account.tsx';
import { Actions } from './parts/actions.tsx';
import { Empty, Loaded, Notice } from './parts/layout.tsx';
import { session } from './session.ts';
import { language, switchLanguage } from './words/language.ts';
import { words } from './words/words.ts';

const RIGHTS_REFRESH_MS = 5000;

/** Each tab's title, and the pages under it. The first is where it leads. */
const TABS = [
  [words.pages.overview, ['']],
  [words.pages.topics, ['topics', 'topic']],
  [words.pages.groups, ['groups', 'group']],
  [words.pages.deadLetters, ['dead-letters']],
  [words.pages.cluster, ['cluster']],
] as [string, [string, ...string[]]][];

export function App(): VNode {
  useEvent(session, 'change');
  useEffect(() => void (document.documentElement.lang = language), []);
  if (!session.needsLogIn) return <Console />;
  return (
    <>
      <TopBar />
      <LoginPage />
    </>
  );
}

function Console(): VNode {
  useEvent(window, 'hashchange');
  const { page, fields } = currentPlace();
  // Asked for on every page, so that the charts go on while the operator looks elsewhere.
  const overview = useLive('overview');
  const history = useHistory(overview.data);
  const account = useLive('account', {}, RIGHTS_REFRESH_MS);
  const troubled = total(
    overview.data?.groups ?? [],
    ({ parked, stuck, failing }) => parked + stuck + failing,
  );
  useEffect(() => {
    if (troubled > 0) document.title = `(${formatNumber(troubled)}) ordermq`;
    return () => void (document.title = 'ordermq');
  }, [troubled]);
  useEffect(() => scrollTo(0, 0), [location.hash]);

  return (
    <>
      <TopBar>
        <nav>
          {TABS.map(([title, pages]) => (
            <a href={linkTo(pages[0])} aria-current={pages.includes(page) ? 'page' : undefined}>
              {title}
            </a>
          ))}
        </nav>
        <SearchBox />
      </TopBar>
      <main class="stack" key={location.hash}>
        {account.data ? (
          <AsAccount grants={account.data}>{pageFor(page, fields, overview, history)}</AsAccount>
        ) : (
          <Loaded live={account}>{() => null}</Loaded>
        )}
      </main>
      <Actions />
    </>
  );
}

function AsAccount({ grants, children }: { grants: Grants; children: VNode }): VNode {
  const access = useMemo(() => new Access(grants), [grants]);
  const seesAll = access.canSeeAll('topic') && access.canSeeAll('group');
  return (
    <Account.Provider value={access}>
      {!seesAll && <Notice tone="plain">{words.hidden.notice}</Notice>}
      {children}
    </Account.Provider>
  );
}

function pageFor(
  page: string,
  fields: Fields,
  overview: Live<Answer<'overview'>>,
  history: readonly Sample[],
): VNode {
  const { topic = '', group = '', text = '' } = fields;
  switch (page) {
    case '':
      return <OverviewPage overview={overview} history={history} />;
    case 'topics':
      return <TopicsPage overview={overview} history={history} />;
    case 'topic':
      return <TopicPage name={topic} />;
    case 'groups':
      return <GroupsPage overview={overview} />;
    case 'group':
      return <GroupPage name={group} topic={fields.topic} />;
    case 'search':
      return <SearchPage text={text} />;
    case 'key':
      return (
        <KeyPage
          lane={{
            topic,
            key: fields.key,
            shard: fields.shard,
            queue: fields.queue,
            unordered: fields.unordered,
          }}
          id={fields.id}
        />
      );
    case 'dead-letters':
      return <DeadLettersPage overview={overview} fields={fields} />;
    case 'cluster':
      return <ClusterPage />;
    default:
      return <Empty>{words.noSuchPage}</Empty>;
  }
}

function TopBar({ children }: { children?: ComponentChildren }): VNode {
  return (
    <header class="top">
      <a class="brand" href={linkTo('')}>
        <img src="icon.svg" alt="" width="24" height="24" />
        ordermq
      </a>
      {children}
      <div class="tools">
        <button class="quiet" onClick={switchLanguage}>
          {words.otherLanguage}
        </button>
        {session.accessKey !== undefined && (
          <button class="quiet" title={session.accessKey} onClick={() => session.logOut()}>
            {words.login.logOut}
          </button>
        )}
      </div>
    </header>
  );
}

function useHistory(overview: Answer<'overview'> | undefined): readonly Sample[] {
  const history = useRef<readonly Sample[]>([]);
  return useMemo(
    () => (overview ? (history.current = withSample(history.current, overview)) : []),
    [overview],
  );
}
