tilewright_unit_test(Support
  SOURCES LaunchPlanTest.cpp SerializationTest.cpp
  LINKS TilewrightSupport)
