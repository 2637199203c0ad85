// A shop that runs as any number of replicas. docs/guides/nestjs.md says how to start it.

import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';

async function bootstrap(): Promise<void> {
  const app = await NestFactory.create(AppModule, { logger: ['error', 'warn'] });
  // Without this, SIGTERM ends the process at once, and its locks stay until they expire.
  app.enableShutdownHooks();
  await app.listen(process.env.PORT ?? 3000, '127.0.0.1');
  console.log(await app.getUrl());
}

void bootstrap();
