package shop;

import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.ApplicationRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;

/** An ordinary Spring Boot application. It takes ten orders through three steps, and prints what it hears. */
@SpringBootApplication
public class Shop {
  public static class Event {
    public String order;
    public String step;
  }

  public static void main(String[] args) {
    SpringApplication.run(Shop.class, args);
  }

  @Bean
  ApplicationRunner placeOrders(RocketMQTemplate template) {
    return arguments -> {
      for (String step : new String[] {"created", "paid", "completed"}) {
        for (int n = 0; n < 10; n++) {
          var event = new Event();
          event.order = "order-" + n;
          event.step = step;
          template.syncSendOrderly("shop-orders:" + step, event, event.order);
        }
      }
    };
  }

  @Component
  @RocketMQMessageListener(topic = "shop-orders", consumerGroup = "shop-billing", consumeMode = ConsumeMode.ORDERLY)
  static class Billing implements RocketMQListener<Event> {
    @Override
    public void onMessage(Event event) {
      System.out.println("heard " + event.order + " " + event.step);
    }
  }
}
