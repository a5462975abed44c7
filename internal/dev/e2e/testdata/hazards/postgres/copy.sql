-- Rows of one COPY share a position in the log.
CREATE TABLE t (id int PRIMARY KEY);
-- running
COPY t FROM PROGRAM 'seq 1 1500';
-- stopped
COPY t FROM PROGRAM 'seq 2001 2500';
