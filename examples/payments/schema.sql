CREATE TABLE payments (
    id     bigint PRIMARY KEY,
    card   text NOT NULL,
    amount numeric NOT NULL CHECK (amount > 0),
    risk   real NOT NULL
);
