import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/** Marks a static method that takes a {@link Stage}. It must pass on RocketMQ and on ordermq alike. */
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
@interface Scenario {
  /** What it shows. This becomes the name of a test. */
  String value();

  /** The feature is missing from RocketMQ 4. */
  boolean needsVersion5() default false;

  /** ordermq differs from RocketMQ here, on purpose. */
  boolean ordermqOnly() default false;
}
