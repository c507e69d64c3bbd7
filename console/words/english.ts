import type { KeySuggestion, StuckMessage, TopicLoad } from '../../src/model/descriptions.ts';
import type { Standing } from '../../src/server/http/views.ts';
import type { Json } from '../api.ts';
import { formatDuration, formatNumber } from '../format.ts';

const counted = (count: number, noun: string): string =>
  `${formatNumber(count)} ${noun}${count === 1 ? '' : 's'}`;

export const english = {
  otherLanguage: '中文',
  loading: 'Loading…',
  cancel: 'Cancel',
  none: 'None',
  noSuchPage: 'There is no such page.',
  unreachable: 'The broker does not answer.',
  stale: 'What you see may be out of date.',
  outcomeUnknown: 'No answer came. Check whether it took effect before you try again.',
  more: (count: number): string => `and ${formatNumber(count)} more`,

  table: {
    filter: 'Filter',
    noMatch: 'Nothing matches the filter.',
    range: (first: number, last: number, all: number): string =>
      `${formatNumber(first)}–${formatNumber(last)} of ${formatNumber(all)}`,
    previous: 'Previous',
    next: 'Next',
  },

  hidden: {
    notice: 'This account may not see every topic and group. Lists and totals cover those that it may.',
    nothing: 'None that this account may see.',
    allWell: 'Nothing is stuck in the groups that this account may see.',
  },

  pages: {
    overview: 'Overview',
    topics: 'Topics',
    groups: 'Groups',
    deadLetters: 'Dead letters',
    cluster: 'Cluster',
  },

  login: {
    title: 'Log in',
    accessKey: 'Access key',
    secretKey: 'Secret key',
    refused: 'The access key or the secret key is wrong.',
    logOut: 'Log out',
  },

  terms: {
    topic: 'Topic',
    topics: 'Topics',
    group: 'Group',
    groups: 'Groups',
    key: 'Key',
    tag: 'Tag',
    queue: 'Queue',
    queues: 'Queues',
    shard: 'Shard',
    state: 'State',
    lag: 'Lag',
    rate: 'Messages/s',
    retained: 'Retained',
    members: 'Members',
    failing: 'Failing',
    parked: 'Parked',
    deadLetters: 'Dead letters',
    attempts: 'Attempts',
    lastError: 'Last error',
    problem: 'Problem',
    stored: 'Stored',
    behind: 'Behind it',
    holder: 'Held by',
    address: 'Address',
    position: 'Position',
    offset: 'Offset',
    id: 'Id',
    body: 'Body',
    global: 'Global order',
  },

  states: {
    idle: 'Up to date',
    waiting: 'Waiting',
    running: 'Running',
    failing: 'Failing',
    parked: 'Parked',
    stuck: 'Stuck',
    blocked: 'Blocked',
  },

  stuck: {
    time: ({ forMs, mayBeLonger }: StuckMessage): string =>
      `${mayBeLonger ? 'at least ' : ''}${formatDuration(forMs)}`,
    summary: (queueId: number, offset: number, time: string): string =>
      `Queue ${queueId} has stood at offset ${offset} for ${time}`,
    message: 'Stuck message',
    key: 'Waits for',
    duration: 'Stuck for',
  },

  overview: {
    allWell: 'Nothing is stuck.',
    diskFull:
      'This broker refuses sends: its disk is full. Finish, reset or delete the groups that lag, or add space.',
    stuck: 'Needs attention',
    unattended: (lag: number): string => `has no running consumer, and ${counted(lag, 'message')} to handle.`,
    setAside: (count: number): string =>
      `has ${counted(count, 'transaction')} set aside, for you to decide. See "ordermq transaction list".`,
    parkedLanes: 'Parked lanes',
    failingLanes: 'Failing lanes',
    stuckQueues: 'Stuck queues',
    rateChart: 'Messages stored a second, by topic',
    lagChart: 'Lag, by group',
    measuring: 'Measuring…',
    noTopics: 'There are no topics yet. Sending a message creates one:',
    noGroups: 'There are no groups yet. Consuming creates one:',
  },

  topic: {
    skew: 'Skew',
    skewHint: 'The busiest queue over the mean. 1 is even.',
    delayed: 'Delayed',
    share: 'Share of load',
    hotKeys: 'Hot keys',
    noHotKeys: 'No key stands out.',
    sample: (count: number): string => `Of the newest ${counted(count, 'message')}`,
    removed: 'Removed',
    mixedKeys:
      'It has messages with and without a key. Ordering by key does not order the two against each other.',
    keySuggestion: ({ keyProperty, sampled, carrying, example }: KeySuggestion): string =>
      `${carrying} of the newest ${counted(sampled, 'message')} without a key ${carrying === 1 ? 'carries' : 'carry'} ${keyProperty}, such as “${example}”. If that names what must stay in order, make it the key of new messages:`,
    advice: (load: TopicLoad): string => load.advice,
    resize: 'Resize',
    resizeTitle: 'Resize this topic?',
    resizeEffect: 'Order is kept. Groups that order by queue may wait until earlier messages are finished.',
    force: 'Force',
    forceEffect: 'Also if stock broadcasting consumers may then see a key out of order',
    resizeStarted: 'The resize has started.',
    resizing: (from: number, to: number): string => `Resizing from ${from} to ${counted(to, 'queue')}`,
    funnel: 'Producers learn the new route',
    funnelDetail: (queues: number, seconds: number): string =>
      `Sends are stored in ${counted(queues, 'queue')} for about ${seconds} s more.`,
    gate: 'Groups finish earlier messages',
    waitsIn: (queueIds: number[]): string =>
      `waits in queue${queueIds.length === 1 ? '' : 's'} ${queueIds.join(', ')}`,
    done: 'Done',
  },

  group: {
    noMembers: 'No consumer is running.',
    client: 'Client',
    disconnected: 'Disconnected',
    refused: 'Refused clients',
    reason: 'Reason',
    lanes: 'Unfinished lanes',
    noLanes: 'Every message is finished.',
    ordering: { key: 'Ordered by key', queue: 'Ordered by queue' },
    tags: 'Tags',
    filter: 'Filter',
    filtered: 'Filtered',
    filteredTags: 'Filtered tags',
    noTag: '(no tag)',
    skipped: 'Skipped',
    deadLettered: 'Dead-lettered',
    expired: 'Expired',
    limitReached: 'The group is at its limit of unfinished lanes, and opens no more until some finish.',
    committed: 'Committed',
    end: 'End',
  },

  key: {
    search: 'Find a key or a message id',
    results: 'Search',
    notFound: 'No retained message has this key or id. It must match exactly.',
    lastMessage: 'Last message',
    keyless: (queueId: string): string => `Queue ${queueId}, without a key`,
    unordered: (position: string): string => `Unordered message at ${position}`,
    standings: 'Where each group stands',
    noGroups: 'No group consumes this topic.',
    why: (standing: Json<Standing>): string => standing.reason,
    head: 'First unfinished',
    nextTry: 'Next try',
    timeline: 'Messages',
    noMessages: 'No retained message has this key.',
    partial: 'Older messages may be left out.',
    finishedHint: 'Finished means handled or skipped.',
    due: (moment: string): string => `Delayed until ${moment}`,
    otherLane: 'It only mentions this key, and is ordered in another lane.',
    progress: {
      finished: 'Finished',
      filtered: 'Filtered',
      deadLettered: 'Dead-lettered',
      behind: 'Waiting',
    },
    binary: 'Binary',
    size: (bytes: number): string => counted(bytes, 'byte'),
    details: 'Details',
    retry: 'Retry now',
    retried: 'It will be tried again now.',
    skip: 'Skip…',
    skipTitle: 'Skip this message?',
    skipEffect: 'This group will never handle it, and goes on with the next. This cannot be undone.',
    skipConfirm: 'Skip it',
    skipped: 'The message was skipped.',
    movedOn: 'Nothing was done: the lane had moved on.',
  },

  deadLetters: {
    none: 'There are no dead letters.',
    count: (count: number): string => counted(count, 'dead letter'),
    redrive: 'Redrive…',
    redriveTitle: 'Redrive these dead letters?',
    redriveEffect:
      'Each returns to the end of its lane, after any later messages of its key, for this group alone.',
    redriveConfirm: 'Redrive',
    redriven: (count: number): string => `${counted(count, 'message')} redriven.`,
    purge: 'Purge…',
    purgeTitle: 'Purge these dead letters?',
    purgeEffect: 'They are discarded without being handled. This cannot be undone.',
    purgeConfirm: 'Purge',
    purged: (count: number): string => `${counted(count, 'message')} discarded.`,
  },

  cluster: {
    sole: 'This broker is in no cluster, so its disk holds the only copy of the log.',
    led: 'Has a leader',
    noLeader: 'No leader',
    noStandby: 'No standby is ready',
    epoch: 'Epoch',
    role: 'Role',
    roles: { leader: 'Leader', standby: 'Standby', catchingUp: 'Catching up' },
    lagBytes: 'Bytes behind',
  },
};
