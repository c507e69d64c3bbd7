// The product gets this in place of `store/local-disk.ts`. Brokers are handed their disks, so only its offline
// tools come here.
import { SimulatedDisk } from './disk.ts';

export let localDisk: SimulatedDisk;

export function mountNewDisk(): SimulatedDisk {
  return (localDisk = new SimulatedDisk(0.01));
}
