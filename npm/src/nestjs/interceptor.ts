// Turns lock errors into HTTP statuses. An exception filter would lose to an application's own catch-all filter, which
// would then answer 500; from an interceptor, that filter gets an ordinary HttpException.

import type { IncomingMessage } from 'node:http';
import {
  type CallHandler,
  ConflictException,
  type ExecutionContext,
  HttpException,
  Logger,
  type NestInterceptor,
  ServiceUnavailableException,
} from '@nestjs/common';
import { catchError, type Observable, throwError } from 'rxjs';
import { LockError } from '../core.js';
import type { Shutdown } from './shutdown.js';

/** The metadata that `@Sse` sets. */
const EVENT_STREAM = '__sse__';

/** What Express's response and Fastify's reply have in common. */
interface Reply {
  headersSent?: boolean;
  header(name: string, value: string): unknown;
}

const logger = new Logger('LocksModule');

export function interceptorFor(shutdown: Shutdown): NestInterceptor {
  return {
    intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
      if (context.getType() !== 'http') return next.handle();
      const wrapped = context.switchToHttp().getRequest<IncomingMessage & { raw?: IncomingMessage }>();
      // Fastify wraps Node's request, and Express extends it.
      const request = wrapped.raw ?? wrapped;
      // An event stream usually ends in one of the hooks that the shutdown would be holding back.
      if (Reflect.getMetadata(EVENT_STREAM, context.getHandler())) shutdown.stopWaitingFor(request);
      return shutdown
        .serve(request, () => next.handle())
        .pipe(catchError((error: unknown) => throwError(() => toHttpException(error, context))));
    },
  };
}

/** The error's own message names hosts and processes, so it stays out of the response. */
function toHttpException(error: unknown, context: ExecutionContext): unknown {
  if (!(error instanceof LockError)) return error;
  if (error.retryAfter !== undefined) {
    const response = context.switchToHttp().getResponse<Reply>();
    if (!response.headersSent) response.header('Retry-After', String(Math.ceil(error.retryAfter / 1000)));
    const body = { message: 'The rate limit is reached', error: 'Too Many Requests', statusCode: 429 };
    return new HttpException(body, body.statusCode, { cause: error });
  }
  if (error.code === 'BUSY')
    return new ConflictException('The resource is busy', { cause: error, description: 'Conflict' });
  if (error.code !== 'UNAVAILABLE' && error.code !== 'CLOSED') return error;
  // Nest logs no HttpException, and an outage should leave a trace.
  if (error.code === 'UNAVAILABLE') logger.warn(error.message);
  return new ServiceUnavailableException('Try again later', {
    cause: error,
    description: 'Service Unavailable',
  });
}
