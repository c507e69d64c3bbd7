export {
  backUpBroker,
  type BackupOptions,
  type BackupProgress,
  type BackupReport,
} from './backup/back-up.ts';
export type { Account, Reloadable, Right, Rights } from './server/security/settings.ts';
export type { ReloadSource } from './server/security/security.ts';
export type { BrokerOptions } from './server/settings.ts';
export { type Broker, startBroker } from './server/start-broker.ts';
export {
  restoreDataFolder,
  type RestoreOptions,
  type RestoreReport,
  verifyDataFolder,
} from './server/offline/data-folder-tools.ts';
export type { DataReport } from './server/offline/survey.ts';
