// Prints every file that the client's entry point loads.
import { Session } from 'node:inspector';

await import('ordermq');
const session = new Session();
session.connect();
session.on('Debugger.scriptParsed', ({ params }) => console.log(params.url));
session.post('Debugger.enable');
