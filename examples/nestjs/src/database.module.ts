import { Injectable, Module, type OnModuleDestroy } from '@nestjs/common';
import { MongoClient } from 'mongodb';

@Injectable()
export class Database implements OnModuleDestroy {
  readonly uri = process.env.MONGO_LOCKED_URI ?? 'mongodb://localhost:27017/shop';
  private readonly client = new MongoClient(this.uri);
  readonly orders = this.client.db().collection<{ _id: string; captures?: number }>('orders');
  readonly reports = this.client.db().collection<{ tick: Date; orders: number; pid: number }>('reports');

  /** LocksModule holds this hook back until the requests and jobs under way have finished. */
  async onModuleDestroy(): Promise<void> {
    await this.client.close();
  }
}

@Module({ providers: [Database], exports: [Database] })
export class DatabaseModule {}
