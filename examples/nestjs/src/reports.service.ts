import { Injectable } from '@nestjs/common';
import type { Attempt, Lease } from 'mongo-locked';
import { Scheduled } from 'mongo-locked/nestjs';
import { Database } from './database.module.js';

@Injectable()
export class ReportsService {
  constructor(private readonly database: Database) {}

  /** Every replica has this schedule, and one of them runs each tick. */
  @Scheduled('report', { every: '1s' })
  async write(_lease: Lease, { tick }: Attempt): Promise<void> {
    const orders = await this.database.orders.countDocuments();
    await this.database.reports.insertOne({ tick, orders, pid: process.pid });
  }
}
