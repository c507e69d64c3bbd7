// What mqadmin, rocketmq-dashboard and rocketmq-exporter ask of a broker. Each answer is true, or a refusal by name.
import type { RemotingOperations } from '../../exchange.ts';
import { CLIENT_TOOL_OPERATIONS } from './clients.ts';
import { CONFIGURATION_OPERATIONS } from './configuration.ts';
import { GROUP_TOOL_OPERATIONS } from './groups.ts';
import { PROGRESS_OPERATIONS } from './progress.ts';
import { STATISTICS_OPERATIONS } from './statistics.ts';
import { TOPIC_TOOL_OPERATIONS } from './topics.ts';

export const STOCK_ADMIN_OPERATIONS: RemotingOperations = {
  ...TOPIC_TOOL_OPERATIONS,
  ...GROUP_TOOL_OPERATIONS,
  ...PROGRESS_OPERATIONS,
  ...CLIENT_TOOL_OPERATIONS,
  ...STATISTICS_OPERATIONS,
  ...CONFIGURATION_OPERATIONS,
};
