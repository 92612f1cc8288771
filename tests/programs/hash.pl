# hash.pl ROUNDS: fills a hash with a thousand strings, and empties it.
use strict;
use warnings;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

my %hash;
my $start = clock_gettime(CLOCK_MONOTONIC);
for my $round (1 .. $ARGV[0]) {
    $hash{"key-$round-$_"} = "value $_" for 1 .. 1000;
    %hash = ();
}
printf "nanos=%d\n", 1e9 * (clock_gettime(CLOCK_MONOTONIC) - $start);
