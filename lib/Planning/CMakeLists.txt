tilewright_compiler_library(Planning
  SOURCES
    Budget.cpp
    GridOrder.cpp
    Launch.cpp
    Producer.cpp
    RowLoops.cpp
    RunningAhead.cpp
    Streams.cpp
    Team.cpp
  LINKS TilewrightAnalysis)
