import type { Child } from '../../../support/child.ts';
import { compileJava, startJavaServer } from './java.ts';
import { classPath } from './maven.ts';

const STARTER = 'org.apache.rocketmq:rocketmq-spring-boot-starter:2.3.6';

/** Starts the Spring Boot application in `java/spring`. */
export async function startShop(nameServer: string): Promise<Child> {
  return startJavaServer({
    classPath: await compileJava('spring', await classPath([STARTER])),
    mainClass: 'shop.Shop',
    properties: {
      'rocketmq.name-server': nameServer,
      'rocketmq.producer.group': 'shop',
      'rocketmq.producer.send-message-timeout': 20_000,
    },
  });
}
