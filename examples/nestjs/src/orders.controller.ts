import { Controller, HttpCode, Param, Post } from '@nestjs/common';
import { fenced } from 'mongo-locked';
import { currentLease, Locked } from 'mongo-locked/nestjs';
import { Database } from './database.module.js';

@Controller('orders')
export class OrdersController {
  constructor(private readonly database: Database) {}

  /** A second request for the same order gets 409, whichever replica it reaches. */
  @Post(':id/capture')
  @HttpCode(200)
  @Locked((id) => `order:${id}`, { wait: 0 })
  async capture(@Param('id') id: string): Promise<{ captures: number }> {
    // The fence refuses this replica's write if it stalls for so long that another takes over.
    const orders = fenced(currentLease(), this.database.orders);
    const order = await orders.findOne({ _id: id }, { upsert: true });
    const captures = (order?.captures ?? 0) + 1;
    await orders.updateOne({ _id: id }, { $set: { captures } });
    return { captures };
  }
}
