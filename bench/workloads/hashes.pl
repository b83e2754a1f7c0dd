# Perl at work: hashes, strings, sorting and patterns.
my %h;
$h{$_ % 50000} .= "x$_ " for 1 .. $ARGV[0];
my $n = 0;
for my $key (sort keys %h) { $n++ while $h{$key} =~ /x\d+5 /g }
print "$n\n";
