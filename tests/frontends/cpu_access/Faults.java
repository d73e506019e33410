// A JVM turns segmentation faults into exceptions, so its handler must get all of its own.
public class Faults {
  static native int addOnDevice(int amount);

  static int lengthOf(int[] array) { return array.length; }

  static int descend(int depth) { return descend(depth + 1) + 1; }

  public static void main(String[] arguments) {
    System.load(arguments[0]);
    addOnDevice(40);
    int nulls = 0;
    for (int i = 0; i < 1000; i++) {
      try {
        lengthOf(null);
      } catch (NullPointerException expected) {
        nulls++;
      }
    }
    System.out.println("nulls=" + nulls);
    try {
      descend(0);
    } catch (StackOverflowError expected) {
      System.out.println("overflowed=1");
    }
    System.out.println("total=" + addOnDevice(2));
  }
}
