import { Module } from '@nestjs/common';
import { LocksModule } from 'mongo-locked/nestjs';
import { Database, DatabaseModule } from './database.module.js';
import { OrdersController } from './orders.controller.js';
import { ReportsService } from './reports.service.js';

@Module({
  imports: [
    DatabaseModule,
    LocksModule.forRootAsync({
      imports: [DatabaseModule],
      inject: [Database],
      // A request gets its 503 after two seconds without MongoDB.
      useFactory: (database: Database) => ({ source: database.uri, timeout: '2s' }),
    }),
  ],
  controllers: [OrdersController],
  providers: [ReportsService],
})
export class AppModule {}
