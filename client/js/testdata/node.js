// Runs one scenario under Node.js: node.js CONTROL_URL NAME. It must exit by itself, so nothing may be left running.
import process from 'node:process';
import * as scopewire from '../client.js';
import { run } from './scenarios.js';

const [control, name] = process.argv.slice(2);
await run(scopewire, control, name);
